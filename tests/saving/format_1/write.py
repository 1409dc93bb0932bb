"""Write the files of format 1, from simulated data, and the figures that they must give.

Every later release has to open these very files, so this adds those of new kinds of result and
never replaces one. Run it from the folder tests: ``python -m saving.format_1.write``.
"""

import json
from pathlib import Path

from saving.kinds import CASES, figures, file_name, result

if __name__ == "__main__":
    folder = Path(__file__).parent
    table = folder / "figures.json"
    stored = json.loads(table.read_text()) if table.exists() else {}
    for name, data in CASES:
        if (file := file_name(name, data)) not in stored:
            result(name).save(folder / file, data)
            stored[file] = figures(result(name), data)
    lines = (f"{json.dumps(file)}: {json.dumps(numbers)}" for file, numbers in stored.items())
    table.write_text("{\n" + ",\n".join(lines) + "\n}\n")
