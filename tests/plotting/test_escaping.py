from markupsafe import Markup

from parc_dash.plotting.markup import render_tag
from parc_dash.plotting.style import make_axis


def test_text_and_attribute_values_are_escaped_but_markup_is_not():
    html = render_tag("p", "<b>", Markup("<br>"), title='"><')
    assert html == '<p title="&#34;&gt;&lt;">&lt;b&gt;<br></p>'


def test_attributes_accept_floats_and_omit_only_none_and_false():
    html = render_tag("input", data_step=0.5, tabindex=0, disabled=True, hidden=False, id=None)
    assert html == '<input data-step="0.5" tabindex="0" disabled>'


def test_axis_title_is_not_parsed_as_html_tex_or_a_hover_template():
    assert make_axis("<b>$%")["title"]["text"] == "&lt;b&gt;&#36;&#37;"
