# By kind: a tool, and calls to ask for. The first of each kind is the example that a small model is shown.
# `ask` may hold {value}, which stands for the argument named by `quote`. `more` are further calls in the same turn.
parallel:
  tool: {name: get_weather, description: Get the weather in one city., parameters: {type: object, properties: {city: {type: string}}, required: [city]}}
  calls:
    - {ask: "Weather in Oslo and Lima, both at once?", arguments: {city: Oslo}, more: [{city: Lima}]}
    - {ask: "Weather in Cairo and Tokyo, both at once?", arguments: {city: Cairo}, more: [{city: Tokyo}]}
    - {ask: "Weather in Madrid and Sydney, both at once?", arguments: {city: Madrid}, more: [{city: Sydney}]}
    - {ask: "In one go, get the weather in Rome, Seoul and Quito.", arguments: {city: Rome}, more: [{city: Seoul}, {city: Quito}]}
    - {ask: "In one go, get the weather in Accra, Baku, Cork, Doha, Essen and Faro.", arguments: {city: Accra}, more: [{city: Baku}, {city: Cork}, {city: Doha}, {city: Essen}, {city: Faro}]}
typed:
  tool:
    name: set_alarm
    description: Set an alarm.
    parameters: {type: object, properties: {hour: {type: integer}, repeat: {type: boolean}, volume: {type: number}, label: {type: [string, "null"]}}, required: [hour, repeat]}
  calls:
    - {ask: "Alarm at hour 7, repeating.", arguments: {hour: 7, repeat: true}}
    - {ask: "Alarm at hour 9, repeating.", arguments: {hour: 9, repeat: true}}
    - {ask: "Alarm at hour 0, not repeating.", arguments: {hour: 0, repeat: false}}
    - {ask: "Alarm at hour 18, not repeating, at volume 0.25.", arguments: {hour: 18, repeat: false, volume: 0.25}}
    - {ask: "Alarm at hour 6, repeating, whose label is the text 007.", arguments: {hour: 6, repeat: true, label: "007"}}
    - {ask: "Alarm at hour 5, repeating, whose label is the four-letter word true.", arguments: {hour: 5, repeat: true, label: "true"}}
    - {ask: "Alarm at hour 22, not repeating. Pass the label expressly, as JSON null.", arguments: {hour: 22, repeat: false, label: null}}
nested:
  tool:
    name: place_order
    description: Place an order.
    parameters:
      type: object
      properties:
        items: {type: array, items: {$ref: "#/$defs/item"}}
        delivery: {type: object, properties: {address: {type: object, properties: {city: {type: string}, zip: {type: string}}}, days: {type: array, items: {type: integer}}}}
      required: [items]
      $defs: {item: {type: object, properties: {sku: {type: string}, count: {type: integer}}, required: [sku, count], additionalProperties: false}}
  calls:
    - {ask: Order 2 of A1., arguments: {items: [{sku: A1, count: 2}]}}
    - {ask: Order 5 of B7., arguments: {items: [{sku: B7, count: 5}]}}
    - {ask: Order 3 of C4., arguments: {items: [{sku: C4, count: 3}]}}
    - {ask: "One order, in this sequence: 1 of D2, 12 of E9, 40 of F3.", arguments: {items: [{sku: D2, count: 1}, {sku: E9, count: 12}, {sku: F3, count: 40}]}}
    - {ask: "Order 1 of G5, for delivery to the city Boston, zip 02110, on days 1 and 3.", arguments: {items: [{sku: G5, count: 1}], delivery: {address: {city: Boston, zip: "02110"}, days: [1, 3]}}}
    - {ask: 'Order 4 of the item whose sku is 3/4"\pipe, with that quotation mark and backslash.', arguments: {items: [{sku: '3/4"\pipe', count: 4}]}}
multiline:
  tool: &note {name: save_note, description: Save a text exactly as given., parameters: {type: object, properties: {text: {type: string}}, required: [text]}}
  ask: &save "Save exactly the text between the lines of equals signs, with no line break before or after it.\n=====\n{value}\n====="
  calls:
    - {arguments: {text: "eggs\nmilk"}}
    - {arguments: {text: "red\ngreen\nblue"}}
    - {arguments: {text: "def one():\n    return 1"}}
    - {arguments: {text: "all: build\n\nbuild:\n\tcc -o app main.c\n\techo \"done in $$SECONDS\""}}
    - {arguments: {text: "path = \"C:\\\\temp\\\\new\"\npattern = r\"\\d+\\n\"\n\n\nprint(path, pattern)"}}
    - {lines: 60}
    - {lines: 250}
markup:
  tool: *note
  ask: *save
  calls:
    - {arguments: {text: "<b>hi</b>"}}
    - {arguments: {text: "<i>a & b</i>"}}
    - {arguments: {text: "if a < b && b > c"}}
    - {arguments: {text: "<invoke name=\"x\"><parameter name=\"y\" string=\"true\">z</parameter></invoke>"}}
    - {arguments: {text: "&lt;p&gt; stays escaped, and <![CDATA[ ]]> stays as it is </"}}
    - {arguments: {text: "```json\n{\"name\": \"save_note\", \"arguments\": {\"text\": \"no\"}}\n```"}}
non_ascii:
  tool: *note
  ask: *save
  calls:
    - {arguments: {text: "café"}}
    - {arguments: {text: "Zürich"}}
    - {arguments: {text: "東京"}}
    - {arguments: {text: "名称｜数量｜备注：全角的竖线不是标记"}}
    - {arguments: {text: "Привет, мир. Γειά σου. مرحبا بالعالم. नमस्ते"}}
    - {arguments: {text: "🚢 ⚓ 𝛑 ≈ 3.14 “quoted” ½ №5"}}
