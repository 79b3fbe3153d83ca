from floodmark.cli.main import main

main(prog_name="floodmark")
