from pathlib import Path

for score in sorted(Path("scores").iterdir()):
    print(score.stem, score.read_text().strip())
with open("history.log", "a") as history:
    print("aggregate", file=history)
