from advdemo.cli import run

run()
