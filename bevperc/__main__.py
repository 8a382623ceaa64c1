from bevperc.cli import main

main()
