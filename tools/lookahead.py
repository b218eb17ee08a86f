"""Counts the tokens that a folder compiled with --lookahead gets from each pass over its weights.

Usage: lookahead.py FOLDER [--cli aten-mlx] [--max-tokens 128]
"""

import argparse
import subprocess

PASSAGE = (
    "The harbour town wakes early. Before sunrise the fishing boats leave the quay one by one, and "
    "the bakery on the corner lights its ovens. By seven the market square is full of stalls that "
    "sell cheese, apples and flowers. Children walk to the school on the hill, and the old ferry "
    "makes its first trip to the island. In the evening the boats come back, the nets are hung up "
    "to dry, and the lighthouse begins to turn."
)
MISSPELLED = (
    PASSAGE.replace("wakes", "waks").replace("full of", "ful of").replace("evening", "evning")
)
CODE = """def average(values):
    total = 0
    count = 0
    for value in values:
        if value is not None:
            total = total + value
            count = count + 1
    if count == 0:
        return None
    return total / count
"""
PROMPTS = {
    "code edit": f"Rename the variable total to amount. Give the whole function.\n\n{CODE}",
    "proofreading": f"Copy this text word for word, and fix its spelling.\n\n{MISSPELLED}",
    "summary": f"Summarise this text in three sentences.\n\n{PASSAGE}",
    "question": f"{PASSAGE}\n\nWhat happens in the town before sunrise, and in the evening?",
    "free chat": "Give me some advice for my first week in a new job.",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--cli", default="aten-mlx")
    parser.add_argument("--max-tokens", default="128")
    given = parser.parse_args()
    for kind, prompt in PROMPTS.items():
        command = [given.cli, "generate", given.folder, "--max-tokens", given.max_tokens]
        done = subprocess.run([*command, "--prompt", prompt], capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(done.stderr)
        print(f"{kind:14}{done.stderr.splitlines()[-1]}", flush=True)


if __name__ == "__main__":
    main()
