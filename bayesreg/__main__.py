"""`python -m bayesreg` is the command line."""

from bayesreg.cli import main

if __name__ == "__main__":
    main()
