from dra_store.cli.main import main

main()
