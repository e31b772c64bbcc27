from tick.cli import main

main()
