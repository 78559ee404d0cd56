"""Random programs, and what torch and gradlint each make of them. See README.md."""
