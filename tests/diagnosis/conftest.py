import pytest

from tests.support.chat_server import ChatServer


@pytest.fixture
def chat(serve):
    return lambda *arguments, **options: serve(*arguments, kind=ChatServer, **options)
