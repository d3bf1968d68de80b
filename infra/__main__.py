from cloudrl_infra.program import main

main()
