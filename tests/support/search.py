"""A small catalogue to search, in English and Chinese."""

from .gateways import tool

CATALOGUE = [
    tool(
        "calendar.add_event",
        "POST",
        "/events",
        {"title": {"type": "string"}},
        description="Add a meeting to the calendar.",
        effect="write",
        scopes=["calendar"],
        aliases=["schedule", "安排会议"],
        examples=["book a slot with Ann on Friday"],
    ),
    tool("weather.forecast", path="/weather", description="Rain and temperature in the coming days."),
    tool("lights.turn_on", "PUT", description="Switch a lamp."),
    tool("lights.turn_off", "PUT", description="Switch a lamp."),
    tool("forge.listPullRequests", description="Open changes on GitHub.", tags=["code review"]),
    tool(
        "shop.quote",
        description="What an order would cost.",
        input_schema={
            "type": "object",
            "properties": {"to": {"$ref": "#/$defs/Place"}, "coupon": {"description": "Staff discount."}},
            "$defs": {
                "Place": {
                    "properties": {
                        "postcode": {"type": "string", "description": "Where the parcel goes."},
                        "speed": {"enum": ["overnight", 3]},
                        "near": {"$ref": "#/$defs/Place"},
                    }
                }
            },
        },
        transform={"request": {"fixed": {"coupon": "x"}}},
    ),
    tool("图书.查询", description="按书名查询图书馆的藏书。"),
    tool("快递.跟踪", description="查看包裹的物流进度。"),
    tool("payroll.salaries", description="The salary of each employee, by calendar month.", scopes=["hr"]),
]


def names(found):
    return [entry["name"] for entry in found]


def first(found):
    return found[0]["name"] if found else None
