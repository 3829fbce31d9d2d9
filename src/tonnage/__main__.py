from tonnage.cli.main import main

main()
