import sys

from optuna_race._cli import main

if __name__ == "__main__":
    sys.exit(main())
