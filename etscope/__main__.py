from etscope.cli.main import main

main()
