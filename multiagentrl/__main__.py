from multiagentrl.cli import main

main()
