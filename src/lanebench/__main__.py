from lanebench.tools.cli import main

main()
