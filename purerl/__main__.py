"""`python -m purerl` is the `purerl` command."""

from purerl.cli.main import main

if __name__ == "__main__":
    main()
