from radioar.cli import main

raise SystemExit(main())
