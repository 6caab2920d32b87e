from gdjax.cli import main

main()
