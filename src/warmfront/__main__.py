from warmfront.cli import main

main()
