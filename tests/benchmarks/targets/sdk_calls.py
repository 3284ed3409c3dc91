"""A streamed call under each API of the SDKs. Each gives the pieces of the text."""

ASK = [{"role": "user", "content": "Go on."}]


def chat(client):
    chunks = client.chat.completions.create(model="m", messages=ASK, stream=True)
    return [chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices]


def responses(client):
    events = client.responses.create(model="m", input="Go on.", stream=True)
    return [event.delta for event in events if event.type == "response.output_text.delta"]


def messages(client):
    events = client.messages.create(model="m", messages=ASK, max_tokens=9999, stream=True)
    return [event.delta.text for event in events if event.type == "content_block_delta"]
