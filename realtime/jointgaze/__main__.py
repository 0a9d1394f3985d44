import sys

from jointgaze.cli import main

sys.exit(main())
