from cloudrl.cli.main import main

main()
