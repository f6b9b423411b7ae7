from dtype_lint.cli import main

main()
