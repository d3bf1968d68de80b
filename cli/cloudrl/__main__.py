from cloudrl.commands.main import main

main()
