from tidycircuits_cli import main

raise SystemExit(main())
