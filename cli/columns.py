"""The options that name a table's columns, or a record's fields."""

from typing import Annotated

from typer import Option

QuestionColumn = Annotated[
    str | None,
    Option(
        metavar="NAME", help="The column of the questions. Default: question, câu hỏi or prompt."
    ),
]
AnswerColumn = Annotated[
    str | None,
    Option(metavar="NAME", help="The column of the answers. Default: answer, trả lời or response."),
]
TextColumn = Annotated[
    str | None, Option(metavar="NAME", help="The column of the texts. Default: text or văn bản.")
]
