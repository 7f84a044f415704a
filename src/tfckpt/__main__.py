from tfckpt._cli.main import main

main()
