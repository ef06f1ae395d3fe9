"""`python -m jaxcondu`."""

from ._command import main

main()
