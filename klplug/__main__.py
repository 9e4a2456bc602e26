"""The entry point of `python -m klplug`."""

from klplug.cli.app import main

main()
