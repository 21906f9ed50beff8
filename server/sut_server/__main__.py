from sut_server.cli import main

main()
