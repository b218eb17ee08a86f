"""Renews what transformers renders for each template in tests/all/chat_templates.json."""

import json
from pathlib import Path

from transformers.utils.chat_template_utils import render_jinja_template

PATH = Path(__file__).parent.parent / "tests/all/chat_templates.json"
MESSAGES = [{"role": "user", "content": ' <é> "x"\n'}]


def render(template: str) -> str:
    texts, _ = render_jinja_template([MESSAGES], chat_template=template, add_generation_prompt=True)
    return str(texts[0])


cases = [[template, render(template)] for template, _ in json.loads(PATH.read_text("utf-8"))]
PATH.write_text(json.dumps(cases, indent=1, ensure_ascii=False) + "\n", "utf-8")
