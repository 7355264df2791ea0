from radioar_engine.cli import main

raise SystemExit(main())
