"""Draw the table as a picture. Its size depends only on the number of players, as videos need."""

import functools
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from ..core.actions import Phase
from ..core.cards import COLUMNS, NO_CARD, POINTS, RANK_NAMES
from ..core.colours import BACK, CHALK, DIM, FELT, FREE, INK, PAIR, PANEL, PAPER, PARTY
from ..game.game import RoundResult
from ..game.records import analyse_grid
from ..game.view import View
from ..game.words import seat_names, status_line

CARD_WIDTH, CARD_HEIGHT, GAP, MARGIN = 44, 58, 10, 16
SEAT_WIDTH, SEAT_HEIGHT = 368, 192
HEADER = 96
SHEET_ROW, SHEET_HEIGHT = 21, 160


@functools.cache
def _font(size: int) -> ImageFont.ImageFont | ImageFont.FreeTypeFont:
    return ImageFont.load_default(size)


def _draw_text(
    pen: ImageDraw.ImageDraw, x: float, y: float, text: str, size: int, colour: str,
    anchor: str = "lm", room: float = 10_000,
) -> None:  # fmt: skip
    """Draw text, shortened with "..." if it is wider than `room` pixels."""
    text = text[: int(room)]
    while pen.textlength(text, _font(size)) > room:
        text = text[:-4] + "..."
    pen.text((x, y), text, colour, _font(size), anchor)


def _draw_card(pen: ImageDraw.ImageDraw, x: int, y: int, card: int | None) -> None:
    """Draw a card's face, its back for NO_CARD, or an empty place for None."""
    box = x, y, x + CARD_WIDTH, y + CARD_HEIGHT
    middle = x + CARD_WIDTH / 2, y + CARD_HEIGHT / 2
    if card is None:
        pen.rounded_rectangle(box, 6, outline=DIM)
    elif card == NO_CARD:
        pen.rounded_rectangle(box, 6, BACK, PAPER, 2)
        for radius in (4, 9, 14):
            ring = middle[0] - radius, middle[1] - radius, middle[0] + radius, middle[1] + radius
            pen.ellipse(ring, outline=PAIR)
    else:
        pen.rounded_rectangle(box, 6, PAPER)
        name = RANK_NAMES[card]
        _draw_text(
            pen, *middle, name, 26 if len(name) <= 2 else 15, INK if POINTS[card] else FREE, "mm"
        )


def _draw_seat(pen: ImageDraw.ImageDraw, x: int, y: int, view: View, seat: int, name: str) -> None:
    """Draw a seat's panel: its name, its grid with any pairs marked, and its pile."""
    to_move = seat == view.current_player and view.phase != Phase.OVER
    pen.rounded_rectangle(
        (x, y, x + SEAT_WIDTH, y + SEAT_HEIGHT), 10, PANEL, CHALK if to_move else None, 2
    )
    _draw_text(pen, x + MARGIN, y + 18, name, 17, CHALK, room=SEAT_WIDTH * 0.6)
    note = "went out" if seat == view.closer else "to move" if to_move else ""
    _draw_text(pen, x + SEAT_WIDTH - MARGIN, y + 18, note, 14, CHALK, "rm")

    left, top, step = x + MARGIN, y + 39, CARD_WIDTH + GAP
    bottom = top + 2 * CARD_HEIGHT + GAP // 2
    _, pairs, links = analyse_grid(view.grids[seat], view.rules)
    first = 0
    for column in range(COLUMNS):
        if links[column : column + 1].any():
            continue  # the run goes on
        if pairs[column]:
            box = (
                left + first * step - 4,
                top - 4,
                left + column * step + CARD_WIDTH + 4,
                bottom + 4,
            )
            colour, label = (PARTY, "Block Party") if column > first else (PAIR, "pair")
            pen.rounded_rectangle(box, 8, colour)
            _draw_text(pen, (box[0] + box[2]) / 2, bottom + 17, label, 13, colour, "mm")
        first = column + 1
    for slot, card in enumerate(view.grids[seat].flat):
        row, column = divmod(slot, COLUMNS)
        _draw_card(pen, left + column * step, top + row * (CARD_HEIGHT + GAP // 2), int(card))

    pile, pile_x = view.discards[seat], x + SEAT_WIDTH - MARGIN - CARD_WIDTH
    _draw_card(pen, pile_x, top + 20, pile[-1] if pile else None)
    _draw_text(pen, pile_x + CARD_WIDTH / 2, top + 92, f"pile: {len(pile)}", 13, DIM, "mm")


def _draw_score_sheet(
    pen: ImageDraw.ImageDraw, box: tuple[int, int, int, int], view: View,
    history: Sequence[RoundResult], names: Sequence[str],
) -> None:  # fmt: skip
    """Draw the score sheet, with as many of the latest rounds as fit."""
    left, top, right, bottom = box
    pen.rounded_rectangle(box, 10, PAPER)
    rounds = [[number, *result.scores] for number, result in enumerate(history, 1)]
    fitting = (bottom - top - GAP) // SHEET_ROW - 2
    rows: list[Sequence[object]] = [["Round", *names], *rounds[-fitting:], ["Total", *view.totals]]
    width = (right - left - GAP) / len(rows[0])
    for index, row in enumerate(rows):
        y = top + GAP // 2 + index * SHEET_ROW
        if index in (1, len(rows) - 1):
            pen.line((left + GAP, y, right - GAP, y), INK)
        for column, cell in enumerate(row, 1):
            size = 14 if index else 12
            _draw_text(
                pen, left + column * width, y + SHEET_ROW / 2, str(cell), size, INK, "rm", width - 4
            )


def table_picture(
    view: View,
    history: Sequence[RoundResult],
    names: Sequence[str] = (),
    caption: str = "",
    title: str = "",
) -> Image.Image:
    """Draw a view of the table. The title is the status line, unless one is given."""
    players = view.rules.players
    names = seat_names(players, names)
    # Seats go round clockwise: along the top row, then back along the bottom one.
    across = 2 if players <= 4 else 3
    down = 1 if players == 2 else 2
    places = [(0, column) for column in range(across)]
    places += [(1, column) for column in reversed(range(across))]
    sheet_top = HEADER + down * (SEAT_HEIGHT + MARGIN)
    width, height = MARGIN + across * (SEAT_WIDTH + MARGIN), sheet_top + SHEET_HEIGHT + MARGIN
    picture = Image.new("RGB", (width, height), FELT)
    pen = ImageDraw.Draw(picture)

    stock_x = width - MARGIN - CARD_WIDTH - GAP
    hand_x = stock_x - CARD_WIDTH - 3 * GAP
    _draw_text(
        pen, MARGIN, 32, title or status_line(view, names), 22, CHALK, room=hand_x - 2 * MARGIN
    )
    _draw_text(pen, MARGIN, 66, caption, 16, PARTY, room=hand_x - 2 * MARGIN)
    for x, card, label in (
        (stock_x, NO_CARD if view.stock_size else None, f"stock: {view.stock_size}"),
        (hand_x, view.held, "in hand"),
    ):
        _draw_card(pen, x, GAP, card)
        _draw_text(pen, x + CARD_WIDTH / 2, GAP + CARD_HEIGHT + 13, label, 13, DIM, "mm")
    for seat, (row, column) in enumerate(places[:players]):
        x, y = MARGIN + column * (SEAT_WIDTH + MARGIN), HEADER + row * (SEAT_HEIGHT + MARGIN)
        _draw_seat(pen, x, y, view, seat, names[seat])
    _draw_score_sheet(
        pen, (MARGIN, sheet_top, width - MARGIN, height - MARGIN), view, history, names
    )
    return picture
