from consense.stream.cli import main

main()
