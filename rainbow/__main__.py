import sys

from rainbow.cli.main import main

sys.exit(main())
