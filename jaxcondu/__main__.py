"""`python -m jaxcondu` runs a consistency study."""

from ._consistency import main

main()
