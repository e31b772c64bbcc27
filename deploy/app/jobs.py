from tick import Tick

app = Tick()


@app.task(cron="0 3 * * *", timeout="10m", retries=3)
def prune_sessions() -> None:
    print("Pruning sessions")


@app.task()
def welcome(name: str) -> None:
    print(f"Welcome, {name}")
