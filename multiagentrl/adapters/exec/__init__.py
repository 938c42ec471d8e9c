"""`exec:COMMAND`: a program in any language that speaks JSON lines. docs/exec.md describes them."""
