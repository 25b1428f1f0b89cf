from opcheck.program import main

main()
