from dpsjax.cli import app

app(prog_name="dpsjax")
