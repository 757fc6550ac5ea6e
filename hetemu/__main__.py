from hetemu.cli.app import main

main()
