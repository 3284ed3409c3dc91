"""Requests whose answers are short, by the kind of reply that they ask for."""

TEXT = [
    "Explain in one sentence why the sea is salty.",
    "Tell a story of two short sentences about a baker who loses her keys.",
    "Describe a night train in one sentence.",
    "Thank a neighbour for watering the garden, in two short sentences.",
    "Write a two-line poem about rain.",
    "Write a Python function that adds two numbers. Give only code.",
    "Write a SQL statement that counts the books of each author. Give only code.",
    "List five things to pack for a camping trip, one on each line, with no explanation.",
    "Say in one sentence what a compiler does.",
    "Give one sentence of advice to a new gardener.",
    "Explique en une phrase pourquoi les feuilles tombent en automne.",
    "Describe en una frase un gato viajero.",
]
WEATHER = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "Get today's weather in a city",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string"}},
            "required": ["city"],
        },
    },
}
CALLS = [
    f"Use the function to get the weather in {city}."
    for city in ("Oslo", "Lima", "Cape Town", "New Delhi", "Buenos Aires", "Kyoto")
]
THINGS = [
    f"Describe {thing} as JSON, with a name, a colour and a short use."
    for thing in ("a bicycle", "a kettle", "a lamp", "a garden tool", "a boat", "a hat")
]
_FIELDS = ("name", "colour", "use")
SCHEMA = {
    "type": "object",
    "properties": {field: {"type": "string", "maxLength": 40} for field in _FIELDS},
    "required": list(_FIELDS),
    "additionalProperties": False,
}
