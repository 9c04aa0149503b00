set positional-arguments

# Start everything, or run one task and print its answer
dev *arguments:
    scripts/dev "$@"

# Run the tests, or those whose names contain a word
test *arguments:
    scripts/test "$@"
