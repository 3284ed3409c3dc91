"""Questions whose answers outlast the token limit, by the kind of text that they ask for."""

PROMPTS = {
    "prose": [
        "Explain why the sea is salty.",
        "Tell a story about a baker who loses her keys.",
        "Describe a night train journey through the mountains.",
        "Write a letter that thanks a neighbour for watering the garden.",
        "Write a song about rain, with a refrain.",
    ],
    "code": [
        "Write a Python function that merges two sorted lists. Give only code.",
        "Write a JavaScript class for a stack. Give only code.",
        "Write a SQL statement that creates a table of library books.",
        "Write a JSON object that describes a bicycle, with eight fields.",
    ],
    "list": [
        "List ten things to pack for a camping trip.",
        "Give numbered steps for making pancakes.",
        "List the months of the year, one on each line.",
        "List the first twenty even numbers.",
    ],
    "table": [
        "Make a Markdown table of five countries and their capitals.",
        "Continue this table:\n\n| n | square | cube |\n|---|---|---|\n| 1 | 1 | 1 |",
    ],
    "non-English": [
        "Explique en français pourquoi les feuilles tombent en automne.",
        "Escribe en español un cuento sobre un gato viajero.",
        "Erkläre auf Deutsch, wie ein Fahrrad funktioniert.",
        "Расскажи по-русски о зиме в деревне.",
        "请用中文介绍一下长城。",
    ],
}
