from pdeopt.cli import main

main()
