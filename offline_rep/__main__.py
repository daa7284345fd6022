import sys

from offline_rep.cli.main import main

sys.exit(main())
