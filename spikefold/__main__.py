from spikefold.cli import main

main()
