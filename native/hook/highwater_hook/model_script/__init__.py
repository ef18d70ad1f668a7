"""The program behind `highwater plan --model`. It trains or runs a Transformers model, and works only in a dry run."""
