"""The pages of the app, by path."""

from parc_dash.dashboard import layout
from parc_dash.dashboard.pages import lessons, user_input, workbenches
from parc_dash.dashboard.pages.base import Page
from parc_dash.plotting.markup import render_tag

PAGES = {
    page.path: page
    for page in (
        workbenches.MAIN_PAGE,
        workbenches.EXPLORER_PAGE,
        user_input.DATA_PAGE,
        user_input.EQUATIONS_PAGE,
        *lessons.LESSON_PAGES,
    )
}
NOT_FOUND_PAGE = Page(
    "",
    "No such page",
    lambda _: layout.build_text_page(
        render_tag("h1", "There is no such page"), layout.build_link("Go to the main page", "")
    ),
)
