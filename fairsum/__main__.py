from fairsum.cli import main

main()
