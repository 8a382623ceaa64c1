"""ROS's messages, logs and node. Only the node needs ROS itself."""
